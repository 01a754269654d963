# yaml-language-server: $schema=../../schemas/config.schema.json
#
# The authors' model M3 on day 0 of study 2, under their priors. Data: github.com/nivlab/RobotFactory
# They sample beta / 10 and tau / 5, so those priors are 10 and 5 times as wide here.

data:
  path: ../../../shared/data/zorowitz2023_gonogo/s1/pgng.csv
  join: [{path: ../../../shared/data/zorowitz2023_gonogo/s1/reject.csv, select: [reject]}]
  derive: {better: "CASE WHEN outcome = 10 OR outcome = -1 THEN 1 ELSE 0 END"}
  filter: reject = 0
  columns: {subject: subject, session: session, trial: trial, choice: choice, reward: better}
  choices: [0, 1]

fit: {method: bayes, chains: 8}

models:
  m3:
    family: ../zorowitz2023_gonogo.py:gonogo
    parameters:
      beta:
        prior: {Intercept: "normal(0, 10)", sd: "half_t(3, 10)"}
      tau:
        formula: ~ 0 + valence + (0 + valence || subject)
        prior: {effects: "normal(0, 5)", sd: "half_t(3, 5)"}
      eta:
        link: probit_approx
        prior: {Intercept: "normal(0, 1)", sd: "half_t(3, 1)"}
