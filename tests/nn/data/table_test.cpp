// Tables as people save them, and the labelled texts and padded ids that are made from them.

#include "support/everywhere.h"
#include "support/scratch.h"

using namespace heddle;

namespace {

using Cells = std::vector<std::string>;
using Rows = std::vector<Cells>;

Rows read(const std::string& bytes, const Cells& columns = {"text", "label"}) {
  const Scratch scratch;
  Rows rows;
  for (const auto& row : data::read_table(scratch.write("table.csv", bytes), columns)) rows.push_back(row.cells);
  return rows;
}

}  // namespace

TEST_CASE("a table reads the same however it was saved") {
  const Rows clean{{"café; très \"bon\", non", "好"}, {"two\nlines", "b"}};
  const std::string first = "\"café; très \"\"bon\"\", non\"";
  for (const std::string& bytes : {
           "text,label\n" + first + ",好\n\"two\nlines\",b\n",
           "\xEF\xBB\xBFtext,label\r\n" + first + ",好\r\n\"two\r\nlines\",b",
           "\ntext,label\n\n" + first + ",好\n  \n,\n\"two\nlines\",b\n,\n\n",
           "text;label\n" + first + ";好\n\"two\nlines\";b\n",
           "text\tlabel\n" + first + "\t好\n\"two\nlines\"\tb\n",
           "\"Reviews\" of 2024, all; text\n\nsep=,\ntext,label\n" + first + ",好\n\"two\nlines\",b\n",
           "id, Label , TEXT,\n1, 好 , " + first + " ,\n2,\"b\",\"two\nlines\",\n",
       }) {
    INFO(bytes);
    CHECK(read(bytes) == clean);
  }
}

TEST_CASE("numbered columns need no header, and rows know their lines") {
  const Scratch scratch;
  CHECK(data::read_table(scratch.write("a.tsv", "\na, b; c\t\"1\n2\"\tx\nd\t3\ty\n"), {"2", "1"}) ==
        std::vector<data::TableRow>{{2, {"1\n2", "a, b; c"}}, {4, {"3", "d"}}});
  CHECK(read("a; b,1\nc,2\n", {"1", "2"}) == Rows{{"a; b", "1"}, {"c", "2"}});
  CHECK(read("a,1\nb,2\n", {"1"}) == Rows{{"a"}, {"b"}});
  CHECK(read("Text\na\n\"b, c\"\n", {"text"}) == Rows{{"a"}, {"b, c"}});
}

TEST_CASE("a quote that does not enclose a cell is text") {
  CHECK(read("a 5\" nail,1\n", {"1", "2"}) == Rows{{"a 5\" nail", "1"}});
  CHECK(read("\"Hi\" he said\t1\n\"open\t2\nshut\"\t3\n\"\t4", {"1", "2"}) ==
        Rows{{"\"Hi\" he said", "1"}, {"\"open", "2"}, {"shut\"", "3"}, {"\"", "4"}});
}

TEST_CASE("a table that is malformed names its line and the cause") {
  CHECK_THROWS_WITH(read("text,label\n\"a\nb\",1\nc, d,2\n"),
                    says("line 4 of") && says("table.csv has 3 cell(s), but line 1 has 2"));
  CHECK_THROWS_WITH(read("text;label\na;1\nb\n"), says("line 3 of") && says("has 1 cell(s)"));
  CHECK_THROWS_WITH(read("text,label\na,1\n\"b,2\nc,3\n"), says("line 3 of") && says("quote that does not close"));
  CHECK_THROWS_WITH(read("text,label\n\"a\" b,1\n"), says("line 2 of") && says("quote"));
  CHECK_THROWS_WITH(read("text,Label,label\na,1,2\n"), says("line 1 of") && says("two columns called 'label'"));
  CHECK_THROWS_WITH(read("review,stars\na,1\n"), says("no header") && says("'text', 'label'"));
  CHECK_THROWS_WITH(read("Title\na,1\n", {"1", "2"}), says("line 1 of") && says("too short"));
  CHECK_THROWS_WITH(read("a,1\n", {"0", "1"}), says("the first is 1"));
  CHECK_THROWS_WITH(read("text,label\n"), says("no rows of data"));
  CHECK_THROWS_WITH(read(""), says("no rows of data"));
  CHECK_THROWS_WITH(read("text,label\ncaf\xE9,1\n"), says("line 2") && says("UTF-8"));
}

TEST_CASE("a text has one label or several") {
  const Scratch scratch;
  const auto labelled = [&](const std::string& rows, const data::LabelledOptions& options = {}) {
    return data::read_labelled(scratch.write("a.csv", "text,label\n" + rows), options);
  };
  const auto texts = labelled("a,\"very good, sad|sad\"\nb,\nc,sad\n");
  CHECK(texts[0].labels == Cells{"very good", "sad"});
  CHECK(test::holds(data::encode_labels(texts, data::Vocabulary({"sad", "very good"})), {1, 1, 0, 0, 1, 0}));
  CHECK(labelled("a,x|y\n", {.separators = ""})[0].labels == Cells{"x|y"});
  CHECK_THROWS_WITH(labelled("a,x\nb,\n"), says("line 3 of") && says("no label"));
  CHECK_THROWS_WITH(labelled("a,x\n,y\n"), says("line 3 of") && says("no text"));
  CHECK_THROWS_WITH(labelled("a,été\nb,Été\n"), says("line 3 of") && says("line 2 spells it 'été'"));
}

TEST_CASE("sentences are padded, and cut to a length") {
  const std::vector<data::Sentence> sentences{{"a", "b", "a"}, {}, {"b"}};
  const data::Vocabulary vocabulary(data::concatenated(sentences), {.specials = {"<pad>"}});
  CHECK(test::matches(data::encode_padded(sentences, vocabulary), tensor({{1, 2, 1}, {0, 0, 0}, {2, 0, 0}})));
  CHECK(test::matches(data::encode_padded(sentences, vocabulary, 1), tensor({1, 0, 2}).unsqueeze(1)));
}

TEST_CASE("split_symbols parts words from marks, emoji and Chinese characters") {
  CHECK(data::tokenize_words("Don't.stop😂 q\u0301a 很好ok2 हिन्दी", {.lower_case = true, .split_symbols = true}) ==
        Cells{"don", "'", "t", ".", "stop", "😂", "q\u0301a", "很", "好", "ok2", "हिन्दी"});
}
