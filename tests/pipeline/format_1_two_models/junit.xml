<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="2" failures="0" errors="0">
  <testsuite tests="2" failures="0" errors="0" name="study">
    <testcase classname="study.small" name="all fits: failures, at most" />
    <testcase classname="study.large" name="all fits: failures, at most" />
  </testsuite>
</testsuites>
