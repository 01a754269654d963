# frmtmb.learn's study of sessions, simulated: what does it cost to ignore that values restart?
task: {name: bandit2arm, n_subjects: 40, n_trials: 100, n_sessions: 2}
models:
  declared: &delta
    family: bandit2arm_delta
    parameters: {alpha: ~ 1 + (1 | id), tau: ~ 1}
    truth: {alpha: {value: 0.35, sd: 0.5}, tau: 3}
  ignored: {<<: *delta, columns: {session: null}}
recovery:
  n_rep: 1000
  generate: [declared]
  fit: [declared, ignored]
  require: {coverage: [0.93, 0.97], failures: 0.01, models: [declared]}
stages: [recovery]
