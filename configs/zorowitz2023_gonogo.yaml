# yaml-language-server: $schema=../schemas/config.schema.json
#
# Data: github.com/nivlab/RobotFactory, study 2, day 0. These are the authors' models M1 to M3.
# Their M7 gives beta and eta the formula of M3's tau, and adds `xi: ~ 1 + (1 | subject)`.

data:
  path: ../../shared/data/zorowitz2023_gonogo/s1/pgng.csv
  join: [{path: ../../shared/data/zorowitz2023_gonogo/s1/reject.csv, select: [reject]}]
  derive: {better: "CASE WHEN outcome = 10 OR outcome = -1 THEN 1 ELSE 0 END"}
  filter: reject = 0
  columns: {subject: subject, session: session, trial: trial, choice: choice, reward: better}
  choices: [0, 1]

models:
  m1:
    family: zorowitz2023_gonogo.py:gonogo
    parameters: {tau: 0, eta: {link: probit_approx}}
  m2:
    family: zorowitz2023_gonogo.py:gonogo
    parameters: {eta: {link: probit_approx}}
  m3:
    family: zorowitz2023_gonogo.py:gonogo
    parameters:
      tau: ~ 0 + valence + (0 + valence || subject)
      eta: {link: probit_approx}
