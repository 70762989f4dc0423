"""The pipeline engine that Snakemake and DVC call. `vote2cap.stages` defines the stages."""
