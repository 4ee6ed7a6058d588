"""The version of this release. package.xml has it too."""

VERSION = "0.2.0"
