# frmtmb.learn's reversal study, simulated. Its short form is --set task.n_trials=20.
task: {name: reversal, n_subjects: 40, n_trials: 100}
models:
  delta:
    family: bandit2arm_delta
    parameters: {alpha: ~ after_reversal + (1 | id), tau: ~ 1}
    truth: {alpha: {value: 0.3, sd: 0.5, effects: {after_reversal: 1.0}}, tau: 3}
recovery:
  n_rep: 1000
  require: {coverage: [0.93, 0.97], failures: 0.01}
stages: [recovery]
