"""Programs that pip can't install. Without one its tests are skipped, except in CI, where they fail."""

import glob
import os
import shutil

import pytest


def program(*names):
    places = [os.environ["PATH"], "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    for name in names:
        if path := shutil.which(name, path=os.pathsep.join(places)):
            return path
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"{names[0]} is not installed; .ci/run names its package")
