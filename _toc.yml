format: jb-book
root: book/intro
parts:
  - caption: At a glance
    chapters:
      - file: book/verdicts
  - caption: Cone activations
    chapters:
      - file: book/cone/activations
      - file: book/cone/xor
      - file: book/cone/two_strips
      - file: book/cone/cifar10
      - file: book/cone/imagenette
      - file: book/cone/why_cone_wins
      - file: book/cone/imagenette_controls
      - file: book/cone/larger_derivatives
      - file: book/cone/fewer_strips
      - file: book/cone/when_to_try_cone
      - file: book/cone/your_own_activation
  - caption: SkelEx and BoundEx
    chapters:
      - file: book/skelex/skeletons
      - file: book/skelex/regions
      - file: book/skelex/decision_boundaries
      - file: book/skelex/smallest_skeleton
      - file: book/skelex/scaling
      - file: book/skelex/beyond_the_plane
  - caption: The two together
    chapters:
      - file: book/together/cone_skeletons
      - file: book/together/cnn_maps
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
