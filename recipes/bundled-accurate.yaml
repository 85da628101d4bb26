# The bundled `accurate`. See docs/models.md for the commands.
terms: >-
  Trained on CamVid: images and labels by Brostow, Fauqueur and Cipolla (University of Cambridge), in the 11-class form
  from the SegNet tutorial by Kendall, Badrinarayanan and Cipolla, which is CC BY-NC 4.0 (non-commercial use only).
  The DINOv2 encoder is Meta's, under Apache-2.0.
model: {encoder: vit_base_patch14_dinov2.lvd142m, stride: 14, input: lifted-rgb, adapters: 8}
crop: [308, 308]
batch: 16
steps: 1000
optimiser: {encoder_factor: 0.3}
augment: {rare: 0.5, night: 0.6}
loss: {class_balance: 0.25, anchor: 5}
