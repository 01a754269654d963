# Simulated groups that do not differ, and subjects whose tau does not vary: how often is either "found"?
task: {name: bandit2arm, n_subjects: 40, n_trials: 100, groups: {condition: [control, treatment]}}
models:
  delta:
    family: bandit2arm_delta
    parameters: {alpha: ~ condition + (1 | id), tau: ~ 1 + (1 | id)}
    truth: {alpha: {value: 0.35, sd: 0.5, effects: {condition: 0}}, tau: 3}
recovery:
  n_rep: 1000
  require: {coverage: [0.93, 0.97], failures: 0.01}
stages: [recovery]
