# frmtmb's study of a treatment between subjects, simulated. Its short form is --set task.n_trials=20.
task: {name: bandit2arm, n_subjects: 40, n_trials: 100, groups: {condition: [control, treatment]}}
models:
  delta:
    family: bandit2arm_delta
    parameters: {alpha: ~ condition + (1 | p | id), tau: ~ 1 + (1 | p | id)}
    truth: {alpha: {value: 0.35, sd: 0.5, effects: {condition: 0.8}}, tau: {value: 3, sd: 0.4}}
    truth_cor: [[alpha, tau, 0.3]]
recovery:
  n_rep: 1000
  require: {coverage: [0.93, 0.97], failures: 0.01}
stages: [recovery]
