# yaml-language-server: $schema=../schemas/config.schema.json
#
# multiRL's tutorial in one run: three models fitted to each subject, replayed, and put through parameter and model
# recovery. Data: that package's table TAB, from Mason et al. (2024), doi 10.3758/s13423-023-02415-x.

data:
  path: ../../shared/data/multirl/TAB.csv
  layout: multirl
  columns: {shown: [L_choice, R_choice], reward: [L_reward, R_reward], choice: Sub_Choose}

fit: {method: map}

models:
  td:
    family: td
    options: &conventions {count_bonus: multirl, threshold: 1, initial: first_outcome}
    parameters:
      <<: &common {beta: {bounds: [0, 5], prior: exponential(rate=1)}, delta: 0.1, lapse: 0.02}
      alpha: &share {bounds: [0, 1], prior: "beta(2, 2)"}
    truth: {alpha: "beta(2, 2)", beta: exponential(rate=1)}
  rstd:
    family: rstd
    options: *conventions
    parameters: {<<: *common, alphaN: *share, alphaP: *share}
    truth: {alphaN: "beta(2, 2)", alphaP: "beta(2, 2)", beta: exponential(rate=1)}
  utility:
    family: utility
    options: *conventions
    parameters: {<<: *common, alpha: *share, gamma: *share}
    truth: {alpha: "beta(2, 2)", beta: exponential(rate=1), gamma: "beta(2, 2)"}

simulate: {n_sim: 20}
recovery: {n_rep: 1, n_subjects: 100, fit: [td, rstd, utility]}
