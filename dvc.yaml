# Written from vote2cap's declarations by `vote2cap upgrade`. Stages that you add are kept.
stages:
  index:
    cmd: vote2cap update index
    always_changed: true
    outs:
      - data/index:
          persist: true
  rooms:
    cmd: vote2cap update rooms
    deps:
      - data/index/rooms.json
    outs:
      - data/generated:
          persist: true
  annotations:
    foreach: ${datasets}
    do:
      cmd: vote2cap update annotations_${item}
      deps:
        - data/index/annotations_${item}.json
        - data/generated
      outs:
        - data/annotations/${item}:
            persist: true
  frames:
    cmd: vote2cap update frames
    deps:
      - data/index/frames.json
      - data/generated
    outs:
      - data/frames:
          persist: true
  scenes:
    cmd: vote2cap update scenes
    deps:
      - data/index/scenes.json
      - data/generated
    params:
      - scenes
    outs:
      - data/scenes:
          persist: true
  enet:
    cmd: vote2cap update enet
    deps:
      - data/index/enet.json
      - data/scenes/stamp.json
      - data/frames
    outs:
      - data/enet:
          persist: true
  multiview:
    cmd: vote2cap update multiview
    deps:
      - data/index/multiview.json
      - data/scenes/stamp.json
      - data/frames
      - data/enet
    outs:
      - data/multiview:
          persist: true
  pretrain:
    cmd: vote2cap update pretrain
    deps:
      - data/index/pretrain.json
      - data/scenes/stamp.json
      - data/multiview/stamp.json
    params:
      - seed
      - input
      - detector
      - pretrain
    outs:
      - data/models/pretrain:
          persist: true
  detect:
    cmd: vote2cap update detect
    deps:
      - data/index/detect.json
      - data/scenes/stamp.json
      - data/multiview/stamp.json
      - data/models/pretrain
    params:
      - seed
      - evaluation
    outs:
      - data/predictions/detection:
          persist: true
  mle:
    foreach: ${datasets}
    do:
      cmd: vote2cap update mle_${item}
      deps:
        - data/index/mle_${item}.json
        - data/scenes/stamp.json
        - data/multiview/stamp.json
        - data/annotations/${item}
        - data/models/pretrain
      params:
        - seed
        - captioner
        - mle
      outs:
        - data/models/${item}/mle:
            persist: true
  scst:
    foreach: ${datasets}
    do:
      cmd: vote2cap update scst_${item}
      deps:
        - data/index/scst_${item}.json
        - data/scenes/stamp.json
        - data/multiview/stamp.json
        - data/annotations/${item}
        - data/models/${item}/mle
      params:
        - seed
        - scst
      outs:
        - data/models/${item}/scst:
            persist: true
  describe:
    foreach: ${datasets}
    do:
      cmd: vote2cap update describe_${item}
      deps:
        - data/index/describe_${item}.json
        - data/scenes/stamp.json
        - data/multiview/stamp.json
        - data/annotations/${item}
        - data/models/${item}/mle
        - data/models/${item}/scst
      params:
        - seed
        - evaluation
      outs:
        - data/predictions/${item}:
            persist: true
  score:
    cmd: vote2cap update score
    deps:
      - data/index/score.json
      - data/scenes/stamp.json
      - data/annotations
      - data/predictions
    params:
      - datasets
    outs:
      - data/scores:
          persist: true
  report:
    cmd: vote2cap update report
    deps:
      - data/index/report.json
      - data/scenes/stamp.json
      - data/annotations
      - data/models
      - data/predictions
      - data/scores
    params:
      - datasets
    outs:
      - data/results:
          persist: true
params:
  - params.yaml
metrics:
  - data/results/summary.json
  - data/results/metrics.json
plots:
  - data/results/curves
