# yaml-language-server: $schema=../schemas/config.schema.json
#
# The two-step task from jsPsych's exports: a file for each person, and two rows for each trial among many others.
# Data: github.com/hartleylabnyu/online_two_step_replication

data:
  path: ../../shared/data/nussenbaum2020_twostep/jspsych/*.csv
  join: {path: ../../shared/data/nussenbaum2020_twostep/mbmf_ages.csv}
  derive:
    rocket: LAG(choice) OVER (PARTITION BY _file, practice_trial ORDER BY _row)
    trial: ROW_NUMBER() OVER (PARTITION BY _file, practice_trial, trial_stage ORDER BY _row)
    planet: CASE WHEN (rocket = 1) = (transition = 'common') THEN 2 WHEN transition IS NOT NULL THEN 3 WHEN trial <= 9 THEN 2 END
    # An opening trial supplies its first choice even if the second was missed.
    alien: CASE WHEN trial <= 9 THEN COALESCE(choice, 1) ELSE choice END
  filter: practice_trial = 'real' AND trial_stage = '2'
  skip: trial <= 9
  columns: {subject: subject_id, trial: trial, choice: rocket, state2: planet, choice2: alien, reward: reward}
  choices: {state2: [2, 3]}

fit: {method: mle}

models:
  hybrid:
    family: nussenbaum2020_twostep.py:twostep
