# frmtmb.learn's study of correlated effects, simulated. Its other arm is --set 'models.delta.truth_cor=[]'.
task: {name: bandit2arm, n_subjects: 100, n_trials: 200}
models:
  delta:
    family: bandit2arm_delta
    parameters: {alpha: ~ 1 + (1 | p | id), tau: ~ 1 + (1 | p | id)}
    truth: {alpha: {value: 0.35, sd: 0.5}, tau: {value: 3, sd: 0.3}}
    truth_cor: [[alpha, tau, 0.5]]
recovery:
  n_rep: 1000
  require: {coverage: [0.93, 0.97], failures: 0.01}
stages: [recovery]
