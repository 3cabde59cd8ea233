#!/usr/bin/env bash
. "$(dirname "$0")/common"

small=(--width 32 --heads 2 --layers 1 --batch-size 16 --lr 0.01)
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
