# yaml-language-server: $schema=../../schemas/config.schema.json
#
# The author's model selection for experiment 1. Data: github.com/sjgershm/exploration
# For experiment 2, read data2.csv and set v1 and v2 to 100.

data:
  path: ../../../shared/data/gershman2018_bandit/data1.csv
  filter: RT < 20000
  columns: {subject: subject, session: block, trial: trial, choice: choice, reward: reward}

fit: {method: mle}
compare: {criterion: bic}

models:
  ucb:
    family: ../gershman2018_bandit.py:kalman
    parameters: {<<: &start {v1: 10, v2: 0}, w_random: 0}
  thompson:
    family: ../gershman2018_bandit.py:kalman
    parameters: {<<: *start, w_value: 0, w_directed: 0}
  hybrid:
    family: ../gershman2018_bandit.py:kalman
    parameters: {<<: *start, w_value: 0}
  value:
    family: ../gershman2018_bandit.py:kalman
    parameters: {<<: *start, w_directed: 0, w_random: 0}
