# The built-in model: the voxel detector and the object captioner, on generated furnished rooms.
# It reads Sweet Home 3D's furniture from $VOTE2CAP_DATA, by default data/raw. See docs/rooms.md.

seed: 0
source: generated
datasets: [scanrefer]          # only its format; the captions are generated

rooms:
  furnished: true
  train: 3000
  captioned: 600               # of the training rooms; captions need far fewer than boxes do
  val: 60
  seed: 0

raw:
  frames: null

scenes:
  max_points: 50000
  seed: 0
  min_label_count: 1           # above 0, a label with as many training objects becomes a class

input:
  points: 36000
  features: [colour, height]
  cell: 0.04                   # one point in each, whatever the scanner's density
  colour_dropout: 0.25         # the share of training scenes that hide it; above 0, bare points work

detector:
  voxels:                      # makes it the voxel detector
    size: 0.08
    widths: [32, 64, 96, 128]  # at 8, 16, 32 and 64 cm
    blocks: [1, 2, 2, 2]
    blocks_up: [2, 1]
    candidates: 96
    views: 4                   # passes that are pooled, outside training
  width: 128                   # of a candidate
  heads: 4
  decoder_layers: 2

captioner:
  objects:
    width: 96
    layers: 1
    sentence_layers: 1
    min_word_count: 5
    noise: 0.6
    grounding_weight: 0.2
    captions_per_object: 2
    pointer: true
  layers: 2
  heads: 4
  feed_forward: 192
  context_tokens: 12
  max_words: 28
  initial_std: 0.08
  dropout: 0.0

pretrain:
  optimiser: muon
  epochs: 8
  batch_size: 4
  learning_rate: 3.0e-3
  final_learning_rate: 1.0e-5
  warm_up_epochs: 0
  weight_decay: 0.05
  max_gradient_norm: 1.0
  validate_every: 3000
  precision: mixed
  augment: {mirror: true, quarter_turns: true, max_turn_degrees: 4, max_stretch: 0.1}

mle:
  optimiser: muon
  epochs: 14
  batch_size: 4
  learning_rate: 4.0e-3
  final_learning_rate: 1.0e-5
  warm_up_epochs: 1
  weight_decay: 0.1
  max_gradient_norm: 1.0
  validate_every: 1050
  precision: mixed
  augment: {mirror: true, exchange_sides: true, quarter_turns: true, max_turn_degrees: 0}

scst:                          # off: it makes captions blander
  epochs: 0
  batch_size: 4
  learning_rate: 2.0e-4

validation:
  held_out: 0
  decoders: [{beams: 1}]

evaluation:
  beams: null

compute:
  device: auto
  loader_workers: 0
  evaluation_batch_size: 4
  shards: 2
  checkpoint_minutes: 5
