# The demo: a small Vote2Cap-DETR++ that learns generated rooms in minutes on two cores.
# For the paper's run on ScanNet, start from presets/paper.yaml. docs/parameters.md lists every key.

seed: 0                        # of initial weights, point sampling and augmentation
source: generated              # generated, scannet or dataset.json
datasets: [scanrefer, nr3d]    # the caption sets to train on

rooms:                         # read only if the source is generated
  train: 240
  val: 48
  seed: 0

raw:                           # relative to $VOTE2CAP_DATA, by default data/raw
  scans: scans                 # scene folders, arrays, or Pointcept's folders
  boxes: null                  # SCENE_aligned_bbox.npy, if they lie apart from the arrays
  labels: scannetv2-labels.combined.tsv
  train_scenes: scannetv2_train.txt
  val_scenes: scannetv2_val.txt
  scanrefer_train: ScanRefer_filtered_train.json
  scanrefer_val: ScanRefer_filtered_val.json
  nr3d: nr3d.csv
  frames: scans                # holds SCENE/SCENE.sens, or exported frames in SCENE/
  intrinsics: null             # a file, for other cameras than ScanNet's
  enet: null                   # scannetv2_enet.pth; null trains ENet on the frames
  features: null               # enet_feats_maxpool.hdf5, in place of frames and ENet
  test_scans: scans_test       # these two are only for `snakemake submission`
  test_scenes: scannetv2_test.txt
  exclude: []                  # scenes to leave out

scenes:
  max_points: 50000            # vertices kept of a mesh
  seed: 0                      # decides which ones
  min_label_count: 0           # above 0, a label with as many training objects becomes a class

enet:                          # read only if raw.enet is null
  frames: 240
  steps: 200
  batch_size: 2
  learning_rate: 5.0e-3
  seed: 0

multiview:
  frame_step: 20               # of a real .sens file
  generated_frames: 6          # RGB-D views rendered of each generated room

input:
  points: 2048                 # drawn from a scene for each pass
  features: [colour, normal, multiview, height]  # any of these; only multiview needs frames
  normals: aligned             # or authors: the kind that released weights expect
  multiview_dropout: 0.5       # the share of training scenes that hide them; above 0, bare scans work

detector:
  variant: vote2cap-detr++     # or vote2cap-detr
  width: 64
  heads: 4
  # Each set abstraction pools up to `neighbours` points within `radius` metres of its centres.
  tokens: {centres: 256, radius: 0.4, neighbours: 16}
  token_widths: [32, 32]       # the tokeniser's hidden layers
  memory: {centres: 128, radius: 0.8, neighbours: 12}
  queries: {centres: 64, radius: 0.5, neighbours: 8}
  attention_radii: [0.8, 1.4]  # one for each encoder layer
  encoder_feed_forward: 64
  decoder_layers: 2
  decoder_feed_forward: 128
  refining_layers: 1           # the first ones move their queries (++ only)
  dropout: 0.0
  head_dropout: 0.0

captioner:
  layers: 1
  heads: 4
  feed_forward: 128
  context_tokens: 8            # the nearest memory tokens, which a caption can look at
  max_words: 32
  initial_std: 0.2             # of the weights; a narrow model needs more than GPT-2's 0.02
  dropout: 0.0

pretrain:                      # the detector, on every training scene
  optimiser: muon              # the paper: adamw
  matches_per_box: 3           # queries that each box teaches; the paper: 1
  epochs: 26
  batch_size: 4
  learning_rate: 3.0e-3        # rises from the final rate, then falls back along a cosine
  final_learning_rate: 1.0e-5
  warm_up_epochs: 1
  weight_decay: 0.05
  max_gradient_norm: 0.1
  validate_every: 520          # steps; the best mAP@0.5 is kept
  colour_weight: 7             # not in the paper: keeps a narrow detector from forgetting colour
  precision: float32           # or mixed: bfloat16 where the hardware has it, for wide models
  augment: {mirror: true, max_turn_degrees: 5, crop_min_points: 0}  # 0: no cropping

mle:                           # detector and captioner together, on the annotated scenes
  optimiser: muon
  matches_per_box: 3
  epochs: 14
  batch_size: 4
  learning_rate: 3.0e-3        # of the new weights
  pretrained_learning_rate: 3.0e-4
  caption_weight: 15
  colour_weight: 7
  final_learning_rate: 1.0e-5
  warm_up_epochs: 1
  weight_decay: 0.05
  max_gradient_norm: 0.1
  validate_every: 280          # the best C@0.5 is kept
  precision: float32
  augment: {mirror: true, exchange_sides: true, max_turn_degrees: 5}  # "left" stays true

scst:                          # the captioner alone, rewarded with CIDEr-D
  optimiser: muon
  epochs: 4
  batch_size: 4
  learning_rate: 5.0e-4
  final_learning_rate: 1.0e-5
  warm_up_epochs: 0
  weight_decay: 0.05
  max_gradient_norm: 0.1
  validate_every: 60
  precision: float32
  augment: {mirror: true, exchange_sides: true, max_turn_degrees: 5}
  samples: 8                   # of each object; with 0, the paper's beams
  max_objects: 32              # a step

validation:
  held_out: 0                  # a share of the training rooms chooses checkpoints; 0: the val split
  decoders: [{samples: 32}]    # consensus; a model keeps the best of those listed, such as {beams: 5}

evaluation:
  beams: null                  # a number overrides the model's decoding; 1 is greedy search
  repeats: 1                   # more give the spread over draws of the points
  model: null                  # a model's folder: evaluate it, and train nothing
  suppress: true               # non-maximum suppression
  each_layer: false            # also score each decoder layer's boxes

compute:                       # changing these reruns nothing
  device: auto                 # or cpu, cuda
  point_ops: builtin           # or pointnet2, if you have built pointnet2-ops
  loader_workers: 0
  evaluation_batch_size: 8
  shards: 2                    # jobs that prepare the scenes
  processes: 1                 # of a training, on each node: one for each GPU
  nodes: 1                     # more need Slurm
  checkpoint_minutes: 5

ablations:                     # read only by `snakemake ablations`; see docs/experiments.md
  seeds: [0, 1, 2]
  # Short runs, as there are many, with the paper's decoding.
  shared:
    {pretrain.epochs: 12, mle.epochs: 8, scst.epochs: 0, mle.augment.mirror: false,
     validation.decoders: [{beams: 5}]}
  variants:
    seed queries: {detector.query_start: seed}
    vote positions only: {detector.query_start: vote-position}
    no refinement: {detector.refining_layers: 0}
    all layers refine: {detector.refining_layers: 2}
    no caption context: {captioner.context: none}
    global caption context: {captioner.context: global}
    sentence training: {mle.set_to_set: false}
    from scratch: {mle.from_scratch: true, mle.epochs: 20}  # both stages' epochs
    no suppression: {evaluation.suppress: false}
    shared queries: {captioner.queries: shared}
    decoupled queries: {captioner.queries: decoupled}
    no position token: {captioner.position_token: false}
    absolute context positions: {captioner.context_positions: absolute}
    mirrored captions: {mle.augment.mirror: true, mle.augment.exchange_sides: false}
    one match in MLE: {mle.matches_per_box: 1}
    AdamW in MLE:
      {mle.optimiser: adamw, mle.learning_rate: 4.0e-3, mle.pretrained_learning_rate: 1.0e-3}

vlm:                           # read only by `snakemake vlm`; docs/vlm.md explains it
  data:
    tasks: [scanrefer, nr3d, scanqa, sqa3d, description, dialogue, planning, counting]
    use_splats: true           # for ScanNet's scenes; counting reads ScanNet++'s meshes
    points: 40000
    counting_questions: 1000
  bridge:
    language_model: HuggingFaceTB/SmolLM2-135M-Instruct
    width: 128
    layers: 3
    outputs: 4                 # tokens that the language model is given
    max_tokens: 40
  training:
    mix: {scanqa: 5, sqa3d: 2, counting: 2, planning: 2, scanrefer: 1.5, description: 0.5}
    views: 4
    align: {steps: 2000, batch_tokens: 640, learning_rate: 1.5e-3, validate_every: 1000}
    tune: {steps: 600, batch_tokens: 240, learning_rate: 1.0e-3, validate_every: 600}
  scoring:
    protocol: default          # or gaussianvlm
