# frmtmb.learn's study of the diffusion learner, simulated.
task: {name: bandit2arm, n_subjects: 30, n_trials: 100}
models:
  rlddm:
    family: rlddm
    parameters: {alpha: ~ 1 + (1 | id), drift: ~ 1, bs: ~ 1, ndt: ~ 1, bias: ~ 1}
    truth: {alpha: {value: 0.35, sd: 0.4}, drift: 3, bs: 1.6, ndt: 0.2, bias: 0.5}
recovery:
  n_rep: 200
  require: {coverage: [0.93, 0.97], failures: 0.01}
stages: [recovery]
