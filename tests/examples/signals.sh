#!/usr/bin/env bash
. "$(dirname "$0")/common"

for signal in INT TERM; do
  "$bin/demo" --device cpu --epochs 100000 --out $signal >$signal.log &
  pid=$!
  until grep -qs '^epoch' $signal.log; do
    kill -0 $pid
    sleep 0.01
  done
  kill -s $signal $pid
  status=0
  wait $pid || status=$?
  [[ $status == $((128 + $(kill -l $signal))) ]]
  steps=$(awk '/"steps"/ { print $2 + 10 }' $signal/metrics.json)
  "$bin/demo" --device cpu --epochs 100000 --steps "$steps" --out $signal --resume >$signal.log
  grep -q "resuming at step $((steps - 10))" $signal.log
  "$bin/demo" --device cpu --epochs 100000 --steps "$steps" --out $signal-whole >/dev/null
  cmp $signal/model.safetensors $signal-whole/model.safetensors
done
