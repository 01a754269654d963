# frmtmb.learn's study of outcome-representation learning, simulated.
task: {name: igt, n_subjects: 30, n_trials: 100}
models:
  orl:
    family: igt_orl
    parameters: {Arew: ~ 1 + (1 | id), Apun: ~ 1, k: ~ 1, betaF: ~ 1, betaP: ~ 1}
    truth: {Arew: {value: 0.3, sd: 0.4}, Apun: 0.1, k: 0.5, betaF: 1, betaP: 1}
recovery:
  n_rep: 200
  require: {coverage: [0.93, 0.97], failures: 0.01}
stages: [recovery]
