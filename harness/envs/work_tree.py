from harness.envs.git import merge_base as merge_base
from harness.envs.git import state_of as state_of
