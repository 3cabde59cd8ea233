#!/usr/bin/env bash
# Usage: examples.sh TEST BIN_FOLDER. Runs one test on generated data, in a temporary folder.
set -Eeuo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
bin=$(cd "$2" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
cd "$scratch"

# metric FOLDER NAME CONDITION, where the condition is on x.
metric() {
  awk -v name="\"$2\":" '$1 == name { x = $2 + 0; ok = ('"$3"'); print name, x } END { exit !ok }' "$1/metrics.json"
}

# fails TEXT COMMAND...: the status is 1, and the one line on standard error holds the text.
fails() {
  local status=0
  "${@:2}" 2>error >/dev/null || status=$?
  cat error
  [[ $status == 1 && $(wc -l <error) == 1 && $(<error) == *"$1"* ]]
}

# resumes FIRST LAST COMMAND...: stopping at step FIRST and resuming to LAST gives the weights of an unbroken run.
resumes() {
  rm -rf whole parts
  "${@:3}" --device cpu --epochs 4 --out whole --steps "$2"
  "${@:3}" --device cpu --epochs 4 --out parts --steps "$1"
  [[ $(cksum <whole/model.safetensors) != $(cksum <parts/model.safetensors) ]]
  "${@:3}" --device cpu --epochs 4 --out parts --steps "$2" --resume
  cmp whole/model.safetensors parts/model.safetensors
  metric parts steps "x == $2"
  grep -q "<polyline points='[0-9]" parts/loss.svg
  local logs=(parts/events.out.tfevents.*)
  [[ ${#logs[@]} == 2 ]]
}

test_demo() {
  "$bin/demo" >shown
  grep -q 'Try next' shown
  metric runs/demo test_accuracy 'x >= 0.99'
  grep -q '██' shown
  grep -q '&lt;/s&gt;' runs/demo/attention.svg
  "$bin/demo" --steps 0
  metric runs/demo-2 test_accuracy 'x < 0.1'
  "$bin/demo" --resume --steps 3
  metric runs/demo-2 steps 'x == 3'
  resumes 200 207 "$bin/demo"

  local before
  before=$(cksum <whole/checkpoint.safetensors)
  fails 'holds an earlier run' "$bin/demo" --out whole
  fails 'not finite' "$bin/demo" --out whole --resume --lr 1e30
  [[ $(cksum <whole/checkpoint.safetensors) == "$before" ]]
  "$bin/demo" --out whole --overwrite --steps 1
  metric whole steps 'x == 1'

  fails 'makes its own data' "$bin/demo" --data dates
  fails '--epochs' "$bin/demo" --epochs -1
  fails 'abacus' "$bin/demo" --device abacus
}

test_ngram() {
  resumes 7 120 "$bin/ngram"
  metric whole parameters "x == 139 * $(wc -l <whole/vocabulary.txt) + 2688"

  mkdir ptb
  for _ in {1..100}; do echo ' a b c d e f'; done >ptb/ptb.train.txt
  head -n 5 ptb/ptb.train.txt >ptb/ptb.valid.txt
  "$bin/ngram" --data ptb --out treebank | tee shown
  metric treebank val_perplexity 'x >= 1 && x < 1.1'
  grep -q 'c d e f -> <eos>' shown

  printf 'to be or\nnot to be\n' >clean.txt
  printf '\xef\xbb\xbfto be or\r\n\r\nnot to be' >windows.txt
  for name in clean windows; do "$bin/ngram" --data $name.txt --out $name --steps 5 --device cpu; done
  cmp clean/model.safetensors windows/model.safetensors
  echo word >short.txt
  : >empty.txt
  fails 'needs at least 3' "$bin/ngram" --data short.txt
  fails 'has 0 words' "$bin/ngram" --data empty.txt
  fails 'No such file' "$bin/ngram" --data missing.txt
}

# Class 0 is dark and class 1 is bright.
make_cifar() {
  mkdir "$1"
  for name in data_batch_{1..5} test_batch; do
    { printf '\0%3072s\1' '' && printf '%3072s' '' | tr ' ' '~'; } >"$1/$name.bin"
  done
}

test_cifar() {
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
}

test_vit() {
  local small=(--data images --batch-size 2 --width 16 --heads 2 --layers 1 --lr 0.02)
  make_cifar images
  resumes 3 20 "$bin/vit" "${small[@]}"
  metric whole test_accuracy 'x == 1'
  metric whole test_loss 'x < 1'
  "$bin/vit" --data images --out full --steps 1
  metric full parameters 'x == 2693578'
  fails 'does not divide into 5 heads' "$bin/vit" --data images --heads 5
}

# Numbers of four and five digits, from 1 to 3, spelled out in both languages.
make_parallel() {
  printf '%s\n' {1..3}{1..3}{1..3}{1..3}{,1,2,3} >digits
  sed 's/1/Eins /g; s/2/zwei /g; s/3/drei /g; s/ $/!/' digits >"$1.de"
  sed 's/1/one /g; s/2/two /g; s/3/three /g; s/ $/./' digits >"$1.en"
}

test_translate() {
  local small=(--width 32 --heads 2 --layers 1 --batch-size 16 --lr 0.01) part language
  make_parallel numbers
  resumes 7 25 "$bin/translate" --data numbers "${small[@]}"
  metric whole val_loss 'x > 0.5'
  "$bin/translate" --data numbers "${small[@]}" --dropout 0 --epochs 30 --out learned
  metric learned val_loss 'x < 0.3'
  metric learned bleu 'x > 95'
  metric learned padded_tokens_per_second 'x > 0'
  grep -q '>eins</text>' learned/attention.svg
  printf '\xef\xbb\xbfDrei eins zwei eins!\r\n\nzwei zwei drei eins drei !' | "$bin/translate" --from learned >answers
  diff answers <(printf 'three one two one .\n\ntwo two three one three .\n')
  echo 'elf <pad> </s>' | "$bin/translate" --from learned >answers
  [[ $(wc -l <answers) == 1 && $(<answers) != *'<'* ]]

  mkdir multi30k
  for language in de en; do
    for part in train val; do cp numbers.$language multi30k/$part.lc.norm.tok.$language; done
    head -n 3 numbers.$language >multi30k/test_2016_flickr.lc.norm.tok.$language
  done
  "$bin/translate" --data multi30k "${small[@]}" --source en --target de --steps 30 --out back
  [[ $(wc -l <back/translations.txt) == 3 ]]
  grep -q eins back/translations.txt

  echo 'one more' >>numbers.en
  fails 'has 324 lines but numbers.en has 325' "$bin/translate" --data numbers
  fails 'numbers.fr' "$bin/translate" --data numbers --target fr
  fails 'nowhere/config.json' "$bin/translate" --from nowhere
  echo '{}' >back/config.json
  fails 'does not describe a model' "$bin/translate" --from back
}

test_signals() {
  local signal pid status steps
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
}

test_fetch() {
  mkdir mirror
  make_cifar cifar-10-batches-bin
  tar czf mirror/cifar-10-binary.tar.gz cifar-10-batches-bin
  echo 'some words' >mirror/ptb.train.txt
  cat >catalog.cmake <<END
include("$root/cmake/datasets.cmake")
set(cifar_files cifar-10-binary.tar.gz $(md5sum <mirror/cifar-10-binary.tar.gz | cut -d ' ' -f 1))
set(ptb_files ptb.train.txt $(sha256sum <mirror/ptb.train.txt | cut -d ' ' -f 1))
END
  export HEDDLE_DATA="$scratch/my data" HEDDLE_MIRROR=file://$scratch/mirror

  # Against the real checksums these files are damaged, and nothing may be left of them.
  "$root/run" fetch cifar 2>error && false
  grep -q checksum error
  HEDDLE_MIRROR=file://$scratch/nowhere "$root/run" fetch ptb 2>error && false
  grep -q offline error
  [[ -z $(ls -A "$HEDDLE_DATA") ]]

  for name in cifar ptb; do
    cmake -DNAME=$name "-DDESTINATION=$HEDDLE_DATA" "-DMIRROR=$HEDDLE_MIRROR" -DCATALOG=catalog.cmake \
      -P "$root/cmake/fetch.cmake"
  done
  diff -r cifar-10-batches-bin "$HEDDLE_DATA/cifar-10-batches-bin"
  cmp mirror/ptb.train.txt "$HEDDLE_DATA/ptb/ptb.train.txt"
  rm -r mirror
  [[ $("$root/run" fetch cifar) == "$HEDDLE_DATA/cifar-10-batches-bin" ]]
}

# A Hugging Face folder with one layer of width 2, a token for each byte, and weights of zero.
make_gpt2() {
  local header='' end=0 entry shape byte spare=256 vocabulary=''
  mkdir "$1"
  for entry in wte.weight:256,2 wpe.weight:8,2 {ln_f,h.0.ln_1,h.0.ln_2}.{weight,bias}:2 h.0.attn.bias:1,1,8,8 \
    h.0.attn.{c_attn.{weight:2\,6,bias:6},c_proj.{weight:2\,2,bias:2}} \
    h.0.mlp.{c_fc.{weight:2\,8,bias:8},c_proj.{weight:8\,2,bias:2}}; do
    shape=${entry#*:}
    header+=",\"transformer.${entry%:*}\":{\"dtype\":\"F32\",\"shape\":[$shape],\"data_offsets\":[$end,"
    header+="$((end += 4 * ${shape//,/*}))]}"
  done
  { printf '\0\x08\0\0\0\0\0\0%-2048s' "{${header#,}}" && head -c $end /dev/zero; } >"$1/model.safetensors"
  for byte in {0..255}; do
    printf -v entry ',"\\u%04x":%d' $((byte < 33 || (byte > 126 && byte < 161) || byte == 173 ? spare++ : byte)) "$byte"
    vocabulary+=$entry
  done
  echo "{${vocabulary#,}}" >"$1/vocab.json"
  echo '#version: 0.2' >"$1/merges.txt"
  echo '{"vocab_size": 256, "n_layer": 1, "n_head": 1, "n_embd": 2, "n_positions": 8}' >"$1/config.json"
}

test_gpt() {
  local small=(--layers 2 --heads 2 --width 16 --length 8 --tokens 30)
  for _ in {1..100}; do echo 'abcdéf'; done >clean.txt
  "$bin/gpt" --data clean.txt "${small[@]}" --out before --steps 0
  metric before val_loss 'x > 1.8'
  "$bin/gpt" --data clean.txt "${small[@]}" --out after --steps 100 --lr 0.01 --prompt cd --temperature 0 >shown
  metric after val_loss 'x < 0.2'
  [[ $(grep -cx abcdéf shown) == 4 ]]

  resumes 3 10 "$bin/gpt" --data clean.txt "${small[@]}" --dropout 0.1 --layerdrop 0.5 --learn-rates >shown
  grep -Eq '^ +1 +[0-9]+( +[0-9.]+ \([01]\)){3}$' shown
  { printf '\xef\xbb\xbf' && sed 's/$/\r/' clean.txt; } >windows.txt
  for name in clean windows; do "$bin/gpt" --data $name.txt "${small[@]}" --out $name --steps 2 --device cpu; done
  cmp clean/model.safetensors windows/model.safetensors

  make_gpt2 gpt2
  "$bin/gpt" --from gpt2 --prompt é --tokens 20 >shown
  grep -aq '^20 tokens' shown
  "$bin/gpt" --from gpt2 --data clean.txt --steps 1 --tokens 0 --out tuned
  metric tuned val_loss 'x > 5.545 && x < 5.546' # log 256

  fails 'needs at least 1010' "$bin/gpt" --data clean.txt --length 100
  fails "'z' is not in the text" "$bin/gpt" --data clean.txt --prompt z
  fails 'does not divide' "$bin/gpt" --data clean.txt --heads 3
  fails '--top-p' "$bin/gpt" --data clean.txt --top-p 2
  fails 'config.json' "$bin/gpt" --from nowhere
  mkdir llama
  echo '{"model_type": "llama"}' >llama/config.json
  fails 'model_type = "llama"' "$bin/gpt" --from llama
}

"test_$1"
