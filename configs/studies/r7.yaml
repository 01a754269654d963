# frmtmb.learn's study of the diffusion learner with four correlated effects, simulated.
task: {name: bandit2arm, n_subjects: 100, n_trials: 200}
models:
  rlddm:
    family: rlddm
    parameters: {alpha: &varies ~ 1 + (1 | p | id), drift: *varies, bs: *varies, ndt: *varies, bias: 0.5}
    truth:
      alpha: {value: 0.35, sd: 0.5}
      drift: {value: 2.5, sd: 1.0}
      bs: {value: 1.5, sd: 0.2}
      ndt: {value: 0.25, sd: 0.15}
    truth_cor: [[alpha, drift, 0.4], [drift, bs, -0.3], [bs, ndt, 0.3]]
fit: {intervals: wald}
recovery:
  n_rep: 60
  require: {coverage: [0.93, 0.97], failures: 0.01}
stages: [recovery]
