# A recent git, for the tests of repository formats that a distribution's git may lack. Needs micromamba.
.PHONY: git-tools

git-tools: .tools/git/bin/git

.tools/git/bin/git:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/git --channel conda-forge 'git>=2.46'
