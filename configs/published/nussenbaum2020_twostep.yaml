# yaml-language-server: $schema=../../schemas/config.schema.json
#
# The authors' per-person posterior modes. Data: github.com/hartleylabnyu/online_two_step_replication

data:
  path: ../../../shared/data/nussenbaum2020_twostep/online_data_for_matlab.txt
  # An opening trial supplies its first choice even if the second was missed.
  derive:
    planet: CASE WHEN trial <= 9 AND state = 0 THEN 2 ELSE state END
    alien: CASE WHEN trial <= 9 AND choice_2 = 0 THEN 1 ELSE choice_2 END
  skip: trial <= 9
  columns: {subject: subject_id, trial: trial, choice: choice_1, state2: planet, choice2: alien, reward: reward}
  choices: {state2: [2, 3]}
  missing: [0]

fit: {method: map}

models:
  hybrid:
    family: ../nussenbaum2020_twostep.py:twostep
    parameters:
      alpha: &rate {prior: "beta(1.1, 1.1)"}
      lam: *rate
      beta_mb: &weight {prior: "gamma(3, scale=1)"}
      beta_mf: *weight
      beta: *weight
      stickiness: {prior: "normal(0, 10)"}
