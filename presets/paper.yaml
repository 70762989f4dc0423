# Vote2Cap-DETR++ as published, on ScanNet. To use it: vote2cap init DIR --preset paper
# docs/parameters.md explains every key.

seed: 0
source: scannet
datasets: [scanrefer, nr3d]

rooms: {train: 240, val: 48, seed: 0}  # read only if the source is generated

raw:                                   # relative to $VOTE2CAP_DATA, by default data/raw
  scans: scans                         # scene folders, arrays, or Pointcept's folders
  boxes: null
  labels: scannetv2-labels.combined.tsv
  train_scenes: scannetv2_train.txt
  val_scenes: scannetv2_val.txt
  scanrefer_train: ScanRefer_filtered_train.json
  scanrefer_val: ScanRefer_filtered_val.json
  nr3d: nr3d.csv
  frames: scans                        # or frames_square; these four are only for multiview
  intrinsics: null
  enet: scannetv2_enet.pth
  features: null                       # enet_feats_maxpool.hdf5, in place of frames and ENet
  test_scans: scans_test               # these two are only for `snakemake submission`
  test_scenes: scannetv2_test.txt
  exclude: []

scenes:
  max_points: 50000
  seed: 0
  min_label_count: 0

enet: {frames: 10000, steps: 50000, batch_size: 16, learning_rate: 2.0e-3, seed: 0}  # if raw.enet is null

multiview:
  frame_step: 20
  generated_frames: 6

input:
  points: 40000
  features: [colour, normal, height]   # the paper's 2D + 3D rows: [normal, multiview, height]
  normals: aligned
  multiview_dropout: 0

detector:
  variant: vote2cap-detr++
  width: 256
  heads: 4
  tokens: {centres: 2048, radius: 0.2, neighbours: 64}
  token_widths: [64, 128]
  memory: {centres: 1024, radius: 0.4, neighbours: 32}
  queries: {centres: 256, radius: 0.3, neighbours: 16}
  attention_radii: [0.16, 0.64, 1.44]
  encoder_feed_forward: 128
  decoder_layers: 8
  decoder_feed_forward: 256
  refining_layers: 3
  dropout: 0.1
  head_dropout: 0.3

captioner:
  layers: 2
  heads: 4
  feed_forward: 1024
  context_tokens: 128
  max_words: 32
  initial_std: 0.02
  dropout: 0.1

pretrain:
  epochs: 1080
  batch_size: 8
  learning_rate: 5.0e-4
  final_learning_rate: 1.0e-6
  warm_up_epochs: 9
  colour_weight: 0
  weight_decay: 0.1
  max_gradient_norm: 0.1
  validate_every: 2000
  precision: mixed
  augment: {mirror: true, max_turn_degrees: 5, crop_min_points: 30000}

mle:
  epochs: 720
  batch_size: 8
  learning_rate: 1.0e-4
  pretrained_learning_rate: 1.0e-6
  caption_weight: 5
  colour_weight: 0
  final_learning_rate: 1.0e-6
  warm_up_epochs: 0
  weight_decay: 0.1
  max_gradient_norm: 0.1
  validate_every: 2000
  precision: mixed
  # As published, although mirroring makes "left" and "right" false half of the time.
  augment: {mirror: true, max_turn_degrees: 5, crop_min_points: 0}

scst:
  epochs: 180
  batch_size: 2
  learning_rate: 1.0e-6
  final_learning_rate: 1.0e-6
  warm_up_epochs: 0
  weight_decay: 0.1
  max_gradient_norm: 0.1
  validate_every: 2000
  precision: mixed
  augment: {mirror: true, max_turn_degrees: 5, crop_min_points: 0}
  beams: 5
  max_objects: 32

evaluation:
  beams: 5
  repeats: 1
  model: null                          # such as paper, the authors' weights
  suppress: true
  each_layer: false

compute:
  device: auto
  point_ops: builtin
  loader_workers: 8
  evaluation_batch_size: 8
  shards: 16
  processes: 1
  nodes: 1
  checkpoint_minutes: 5

ablations:                             # the paper's Tables III to XIII, for `snakemake ablations`
  seeds: [0, 1, 2]
  shared: {scst.epochs: 0}
  variants:
    seed queries: {detector.query_start: seed}
    vote positions only: {detector.query_start: vote-position}
    no refinement: {detector.refining_layers: 0}
    all layers refine: {detector.refining_layers: 8}
    no caption context: {captioner.context: none}
    global caption context: {captioner.context: global}
    sentence training: {mle.set_to_set: false}
    from scratch: {mle.from_scratch: true}
    no suppression: {evaluation.suppress: false}
    shared queries: {captioner.queries: shared}
    decoupled queries: {captioner.queries: decoupled}
    no position token: {captioner.position_token: false}
    absolute context positions: {captioner.context_positions: absolute}

vlm:                                   # for `snakemake vlm`; these sizes are an untried start
  data: {scanqa: scanqa, sqa3d: sqa3d, llm3d: 3D_LLM, scannetpp: scannetpp, use_splats: false}
  bridge: {width: 256, layers: 4, outputs: 8, max_tokens: 256}
  training:
    mix: {counting: 0}                 # as in GaussianVLM, ScanNet++ is only evaluated
    align: {steps: 20000, batch_tokens: 4096, learning_rate: 5.0e-4}
    tune: {steps: 20000, batch_tokens: 4096, learning_rate: 3.0e-4}
