# shellcheck shell=bash
# What runs the jobs; see docs/recipes.md.
#   run_local.sh                       this machine
#   run_slurm.sh --mem 4G              Slurm
#   run.pl, queue.pl or slurm.pl       Kaldi's own, with KALDI_ROOT set in path.sh
export train_cmd="run_local.sh"
