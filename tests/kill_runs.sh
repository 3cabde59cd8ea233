#!/usr/bin/env bash
# Usage: tests/kill_runs.sh build/bin COUNT [SEED]. Kills runs COUNT times at random moments, and resumes each until it
# ends with the weights of a run that was never stopped. The run has shuffling, dropout, AdamW and a schedule.
. "$(dirname "$0")/examples/common"

count=${2:?give the number of kills}
RANDOM=${3:-0}
make_parallel numbers
train=("$bin/translate" --data numbers --width 16 --heads 2 --layers 1 --batch-size 32 --epochs 4 --device cpu)
milliseconds() { echo $((${EPOCHREALTIME/[.,]/} / 1000)); }
measured() { grep -vE 'second|latency|"loss"' "$1/metrics.json"; } # the last loss is the mean since the last save
listed() { ls "$1" | grep -v tfevents; }

"${train[@]}" --out whole >/dev/null
start=$(milliseconds)
"${train[@]}" --out timed --save-every 0 >/dev/null
span=$((($(milliseconds) - start) / 4 + 1))
cmp whole/model.safetensors timed/model.safetensors

kills=0 early=0 saving=0 ended=0
while ((kills < count)) || [[ -e killed ]]; do
  touch started
  limit=$((kills < count ? 1 + (RANDOM * 32768 + RANDOM) % span : 0)) # 0 is none
  status=0
  timeout --foreground -s KILL "${limit}e-3" "${train[@]}" --out killed --resume --save-every 0.00$((RANDOM % 2 * 5)) \
    >/dev/null || status=$?
  if ((status == 137)); then
    kills=$((kills + 1))
    [[ -e killed/checkpoint.safetensors ]] || early=$((early + 1))
    [[ -z $(find . -name '*.partial' -newer started) ]] || saving=$((saving + 1))
    continue
  fi
  ((status == 0 || status == 124)) # the second if it ended just as the time ran out
  cmp whole/model.safetensors killed/model.safetensors
  cmp whole/translations.txt killed/translations.txt
  diff <(listed whole) <(listed killed)
  diff <(measured whole | awk '{ printf "%s %.6g\n", $1, $2 }') <(measured killed | awk '{ printf "%s %.6g\n", $1, $2 }')
  ended=$((ended + 1))
  rm -r killed
done
echo "$kills kills, $early before the first checkpoint and $saving while a file was half written;" \
  "all $ended runs ended with the bits of one that was never stopped"
