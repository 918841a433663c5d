from harness.envs.clones import SUBMODULE as SUBMODULE
from harness.envs.clones import Clone

texts = Clone.texts
