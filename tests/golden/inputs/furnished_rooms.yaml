# Furnished rooms, the voxel detector and the object captioner.
seed: 0
source: generated
datasets: [scanrefer]
rooms: {furnished: true, train: 2, val: 1, seed: 0}
raw: {frames: null}
scenes: {max_points: 12000, min_label_count: 1}

input: {points: 6000, features: [colour, height], cell: 0.04, colour_dropout: 0.25}
detector:
  voxels:
    {size: 0.2, widths: [16, 24, 32], blocks: [1, 1, 1], blocks_up: [1], candidates: 24, views: 2}
  width: 32
  heads: 2
  decoder_layers: 1
captioner:
  objects:
    {width: 32, layers: 1, sentence_layers: 1, min_word_count: 2, noise: 0.6, pointer: true}
  layers: 1
  heads: 2
  feed_forward: 32
  context_tokens: 4
  max_words: 12
  initial_std: 0.08
  dropout: 0.0

pretrain:
  optimiser: muon
  epochs: 3
  batch_size: 2
  learning_rate: 1.0e-4
  max_gradient_norm: 1.0
  precision: float32
  augment: {mirror: true, quarter_turns: true, max_turn_degrees: 4, max_stretch: 0.1}
mle:
  optimiser: muon
  epochs: 3
  batch_size: 2
  learning_rate: 1.0e-4
  max_gradient_norm: 1.0
  precision: float32
  augment: {mirror: true, exchange_sides: true, quarter_turns: true, max_turn_degrees: 0}
scst:
  optimiser: muon
  epochs: 2
  batch_size: 2
  learning_rate: 1.0e-4
  precision: float32
  samples: 3
  max_objects: 4
validation:
  decoders: [{beams: 1}]
evaluation: {}

compute: {device: cpu, shards: 1}
