# yaml-language-server: $schema=../schemas/config.schema.json
#
# Does model-based control grow with age? All seven parameters vary by subject.
# Data: github.com/hartleylabnyu/online_two_step_replication

data:
  path: ../../shared/data/nussenbaum2020_twostep/online_data_for_matlab.txt
  join: {path: ../../shared/data/nussenbaum2020_twostep/mbmf_ages.csv}
  columns: {subject: subject_id, trial: trial, choice: choice_1, state2: state, choice2: choice_2, reward: reward}
  choices: {state2: [2, 3]}
  missing: [0]

models:
  hybrid:
    family: ts_par7
    parameters:
      w: ~ scale(age) + (1 | subject)
