cores: all
resources: [gpu=1]  # jobs that need the GPU take turns
keep-going: true
scheduler: greedy
# After a kill, the same command redoes unfinished jobs and needs no unlocking: vote2cap's own lock
# is released when its process dies.
rerun-incomplete: true
nolock: true
