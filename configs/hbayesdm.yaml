# yaml-language-server: $schema=../schemas/config.schema.json
#
# Data: the example files of github.com/CCS-Lab/hBayesDM. For another, change the file and the family:
#   --set data.path=../../shared/data/hbayesdm/igt_exampleData.txt --set models.m.family=igt_pvl_delta

data:
  path: ../../shared/data/hbayesdm/bandit2arm_exampleData.txt
  layout: hbayesdm

models:
  m: {family: bandit2arm_delta}
