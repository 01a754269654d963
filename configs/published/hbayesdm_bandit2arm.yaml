# yaml-language-server: $schema=../../schemas/config.schema.json
#
# hBayesDM's bandit2arm_delta on its example file, under its priors and link. Data: github.com/CCS-Lab/hBayesDM

data:
  path: ../../../shared/data/hbayesdm/bandit2arm_exampleData.txt
  layout: hbayesdm

fit: {method: bayes, chains: 16}

models:
  delta:
    family: bandit2arm_delta
    parameters:
      alpha: &like_hbayesdm
        link: probit_approx
        prior: {Intercept: "normal(0, 1)", sd: "half_normal(0.2)"}
      tau: {<<: *like_hbayesdm, bounds: [0, 5]}
