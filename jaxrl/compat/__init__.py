"""The object API that scripts written for the original multi-seed SAC code import."""
