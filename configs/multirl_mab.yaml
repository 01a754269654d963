# yaml-language-server: $schema=../schemas/config.schema.json
#
# Data: multiRL's synthetic table MAB. Colours are learned and directions chosen, so there is no likelihood.
# Its actions are random: it shows the layout, and its estimates mean nothing.

data:
  path: ../../shared/data/multirl/MAB.csv
  layout: multirl

fit: {method: abc}

models:
  colours:
    family: td
    options: {cues: [Red, Yellow, Green, Blue]}
