# yaml-language-server: $schema=../../schemas/config.schema.json
#
# The authors' maximum likelihood for each session.
# Data: github.com/Wilbrecht-Lab/mouse_RLWM, with data_female_ns2.mat laid out as a table.

data:
  path: ../../../shared/data/chase2024_mice/female_ns2_long.csv
  columns: {subject: animal, session: session, trial: trial, choice: a, reward: r}
  missing: [0]

fit: {method: mle, by: [session]}

models:
  a0b:
    family: ../chase2024_mice.py:odours
    parameters: {s1: 0, s2: 0, s3: 0}
  a0bs1232:
    family: ../chase2024_mice.py:odours
