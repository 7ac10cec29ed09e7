"""The metadata is in pyproject.toml. This only ships configs/ inside the package."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["jaxrl*"]), "jaxrl.configs"],
    package_dir={"jaxrl.configs": "configs"},
)
