format: jb-book
root: book/intro
parts:
  - caption: At a glance
    chapters:
      - file: book/verdicts
  - caption: The Cone paper, replicated
    chapters:
      - file: book/cone/activations
      - file: book/cone/xor
      - file: book/cone/two_strips
      - file: book/cone/cifar10
      - file: book/cone/imagenette
  - caption: Why, and whether to try it
    chapters:
      - file: book/cone/why_cone_wins
      - file: book/cone/when_to_try_cone
      - file: book/cone/fewer_strips
  - caption: The SkelEx paper, replicated
    chapters:
      - file: book/skelex/skeletons
      - file: book/skelex/regions
      - file: book/skelex/decision_boundaries
      - file: book/skelex/scaling
  - caption: SkelEx, taken further
    chapters:
      - file: book/skelex/smallest_skeleton
      - file: book/skelex/beyond_the_plane
      - file: book/together/cnn_maps
  - caption: Further evidence on cones
    chapters:
      - file: book/cone/imagenette_controls
      - file: book/cone/larger_derivatives
      - file: book/together/cone_skeletons
  - caption: Use the library
    chapters:
      - file: book/cone/your_own_activation
      - file: book/together/your_own_network
  - caption: Reference
    chapters:
      - file: book/reference/reproduce
      - file: book/reference/deviations
      - file: book/reference/api
      - file: book/reference/models
      - file: book/reference/formats
      - file: book/reference/performance
      - file: book/reference/contributing
      - file: book/reference/references
