# Teach a Diffusion Forcing checkpoint DMLab's actions. Its result is the Base of the other dmlab recipes.
#   stabletrain train dmlab/actions model.checkpoint=dmlab.ckpt data.path=FOLDER
extends: train/diffusion-forcing-dmlab
model:
  afresh: actions
train:
  steps: 20000
eval:
  every: 5000
