# yaml-language-server: $schema=../schemas/config.schema.json
#
# Data: github.com/sjgershm/exploration, experiment 2.
# For experiment 1, read data1.csv and give each model `v1: 10, v2: 0`.

data:
  path: ../../shared/data/gershman2018_bandit/data2.csv
  filter: RT < 20000
  columns: {subject: subject, session: block, trial: trial, choice: choice, reward: reward}

models:
  ucb:
    family: gershman2018_bandit.py:kalman
    parameters: {w_random: 0}
  thompson:
    family: gershman2018_bandit.py:kalman
    parameters: {w_value: 0, w_directed: 0}
  hybrid:
    family: gershman2018_bandit.py:kalman
    parameters: {w_value: 0}
  value:
    family: gershman2018_bandit.py:kalman
    parameters: {w_directed: 0, w_random: 0}
