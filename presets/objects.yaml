# The object captioner. `vote2cap init DIR --preset objects` puts these sections in place of the
# demo's. docs/objects.md explains them.

captioner:                     # reads found objects, and never points
  objects:                     # makes it the object captioner
    width: 160
    layers: 1                  # over an object and its neighbours
    sentence_layers: 1         # over a sentence that is to be grounded
    min_word_count: 5
    noise: 1.0                 # on true objects in training; 1 is like a detector's
    grounding_weight: 0.05
    captions_per_object: 2     # in each epoch
    pointer: true              # words may be copied from the labels
  layers: 2
  heads: 4
  feed_forward: 384
  context_tokens: 16           # the object and its nearest neighbours
  max_words: 31
  initial_std: 0.08
  dropout: 0.0

mle:                           # captions and grounding; a detector stays as it is
  optimiser: muon
  epochs: 32
  batch_size: 4
  learning_rate: 4.0e-3
  final_learning_rate: 1.0e-5
  warm_up_epochs: 1
  weight_decay: 0.4
  max_gradient_norm: 1.0
  validate_every: 1100
  precision: mixed
  augment: {mirror: true, exchange_sides: true, max_turn_degrees: 0}

scst:                          # the caption decoder alone, rewarded with CIDEr-D
  optimiser: muon
  epochs: 1
  batch_size: 4
  learning_rate: 2.0e-4
  final_learning_rate: 1.0e-5
  warm_up_epochs: 0
  weight_decay: 0.0
  max_gradient_norm: 1.0
  validate_every: 50
  precision: mixed
  augment: {mirror: true, exchange_sides: true, max_turn_degrees: 0}
  samples: 5
  max_objects: 64              # a step

validation:                    # the val split plays no part in training
  held_out: 0.05               # of the training rooms; they choose checkpoints and decoding
  decoders:                    # the first draws the curves, and a model keeps the quickest good one
    - {samples: 8}
    - {beams: 1}
    - {samples: 96, candidates: 32}
