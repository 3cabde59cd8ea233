#!/usr/bin/env bash
. "$(dirname "$0")/common"

make_cifar images
resumes 2 7 "$bin/cifar" --data images --batch-size 2 --lr 0.05
metric whole parameters 'x == 145578'
metric whole test_accuracy 'x == 1'
"$bin/cifar" --data images --out copy --epochs 0 --seed 9 --device cpu --weights whole/model.safetensors
cmp whole/sample.safetensors copy/sample.safetensors
fails 'missing: 0.0.weight' "$bin/cifar" --data images --out whole --resume --model resnet
resumes 1 2 "$bin/cifar" --data images --batch-size 2 --model resnet

mkdir fashion
for split in train t10k; do
  printf '\0\0\x08\3\0\0\0\2\0\0\0\x1c\0\0\0\x1c%1568s' '' | gzip >fashion/$split-images-idx3-ubyte.gz
  printf '\0\0\x08\1\0\0\0\2\4\4' >fashion/$split-labels-idx1-ubyte
done
"$bin/cifar" --data fashion --out clothes --steps 5 --lr 0.1
metric clothes test_accuracy 'x == 1'
fails 'nowhere is not a folder' "$bin/cifar" --data nowhere
