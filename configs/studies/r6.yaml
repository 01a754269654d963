# frmtmb.learn's study of the Kalman filter with an exploration bonus, simulated.
task: {name: bandit4arm_restless, n_subjects: 30, n_trials: 100}
models:
  kalman:
    family: bandit4arm2_kalman_filter
    options: {bonus: true}
    parameters: {tau: ~ 1 + (1 | id), lambda: ~ 1, sigmaD: ~ 1, phi: ~ 1, center: 50, mu0: 50, sigma0: 10}
    truth: {tau: {value: 0.15, sd: 0.3}, lambda: 0.98, sigmaD: 3, phi: 1.5}
recovery:
  n_rep: 200
  require: {coverage: [0.93, 0.97], failures: 0.01}
stages: [recovery]
