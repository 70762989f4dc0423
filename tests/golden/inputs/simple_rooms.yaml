# Simple rooms and the paper's model. Independent of the demo's params.yaml, which may be retuned.
seed: 0
source: generated
datasets: [scanrefer, nr3d]
rooms: {train: 2, val: 2, seed: 0}
scenes: {max_points: 3000}

enet: {frames: 2, steps: 2, batch_size: 2, learning_rate: 1.0e-4}
multiview: {generated_frames: 2}

input: {points: 512, features: [colour, normal, height]}
detector:
  width: 32
  heads: 2
  tokens: {centres: 96, radius: 0.5, neighbours: 8}
  token_widths: [16]
  memory: {centres: 48, radius: 0.9, neighbours: 8}
  queries: {centres: 24, radius: 0.5, neighbours: 4}
  attention_radii: [0.8, 1.6]
  encoder_feed_forward: 16
  decoder_layers: 2
  decoder_feed_forward: 32
  refining_layers: 1
  dropout: 0.0
  head_dropout: 0.0
captioner:
  {layers: 1, heads: 2, feed_forward: 32, context_tokens: 4, max_words: 16, initial_std: 0.2,
   dropout: 0.0}

pretrain:
  optimiser: muon
  matches_per_box: 2
  epochs: 3
  batch_size: 2
  learning_rate: 1.0e-4
  colour_weight: 7
  precision: float32
  augment: {mirror: true, max_turn_degrees: 5}
mle:
  optimiser: adamw
  epochs: 3
  batch_size: 2
  learning_rate: 1.0e-4
  pretrained_learning_rate: 1.0e-5
  precision: float32
  augment: {mirror: true, exchange_sides: true, max_turn_degrees: 5}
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

ablations:
  seeds: [0, 1]
  variants:
    no suppression: {evaluation.suppress: false}

vlm:
  data: {use_splats: true, points: 2000, counting_questions: 4}
  bridge: {language_model: inputs/language_model, width: 32, layers: 1, max_tokens: 4}
  training:
    views: 1
    align: {steps: 3, batch_tokens: 40, learning_rate: 1.0e-4}
    tune: {steps: 3, batch_tokens: 40, learning_rate: 1.0e-4}
  scoring: {similarity_model: inputs/sentence_encoder}
