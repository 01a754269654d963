# yaml-language-server: $schema=../schemas/config.schema.json
#
# Data: github.com/Wilbrecht-Lab/mouse_RLWM
# The file holds a struct with an entry for each session, which is fitted alone.

data:
  path: ../../shared/data/chase2024_mice/data_female_ns2.mat
  columns: {subject: _entry, choice: a, reward: r}
  missing: [0]

fit: {method: mle}

models:
  a0b:
    family: chase2024_mice.py:odours
    parameters: {s1: 0, s2: 0, s3: 0}
