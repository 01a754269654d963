# yaml-language-server: $schema=../schemas/config.schema.json
#
# A simulated reversal study: do people learn faster once the better arm has changed?
# To fit your own file, replace `task` with a `data` section (docs/data.md).

task: {name: reversal, n_subjects: 40, n_trials: 100}

models:
  delta:
    family: bandit2arm_delta
    parameters:
      alpha: ~ after_reversal + (1 | id)
      tau: ~ 1 + (1 | id)
    truth:  # values on the natural scale; spreads and effects on the link scale
      alpha: {value: 0.3, sd: 0.5, effects: {after_reversal: 1.0}}
      tau: {value: 3, sd: 0.3}

simulate: {n_sim: 100}
recovery: {n_rep: 200}
seed: 1
