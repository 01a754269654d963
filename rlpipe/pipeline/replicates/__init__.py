"""The recovery stage: which replicates a study needs, where they run, and where they are kept."""
