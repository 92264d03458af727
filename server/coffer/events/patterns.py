"""Patterns that classify a word's context as pasted text, discussion or direct address. None has a magic word."""

import re


def _compile_alternatives(*patterns: str, flags: re.RegexFlag = re.IGNORECASE) -> re.Pattern[str]:
    # With re.ASCII, `\b` also matches between a Latin word and adjacent Chinese characters.
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), flags | re.ASCII)


QUOTED_SPAN = _compile_alternatives(
    r"^[ \t]*(?P<fence>```|~~~)[\s\S]*?(?:^[ \t]*(?P=fence)|\Z)",
    r"(?P<ticks>`{1,3})[^`]{1,2000}(?P=ticks)",
    r"<(?P<tag>[A-Za-z][\w-]{0,40})(?: [^<>\n]{0,200})?>[\s\S]{0,20000}?</(?P=tag)>",
    r'"""[\s\S]{1,20000}?"""|"[^"\n]{1,600}"|(?<!\w)\'(?:[^\'\n]|(?<=\w)\'(?=\w)){1,300}\'(?!\w)',
    r"“[^”]{1,600}”|‘[^’\n]{1,300}’|「[^」]{1,600}」|『[^』]{1,600}』|《[^》]{1,300}》|«[^»]{1,600}»",
    r"\b[a-z]{2,10}://[!-~]+",
    flags=re.MULTILINE,
)
"""Matches code, tagged blocks, quotations and URLs."""

MACHINE_LINE = _compile_alternatives(
    r"^(?: {4}|\t)(?!\s*(?:[-*]|\d+\.) )|^\s*(?:>|\||//|/\*|#|<!--|\$ |% |\+|-- |--- |@@ |[│├└✓✗✔✖●⎿❯])|^ \* |^-\S",
    r"^\W{0,2}(?:\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d:\d\d)|^\s*\[[\w .:/-]{1,40}\]|^\w+ (?:ERR!|WARN|error|warn) ",
    r"\b(?:TRACE|DEBUG|INFO|WARN(?:ING)?|ERROR|FATAL|FAIL(?:ED)?|PASS(?:ED)?|TODO|FIXME)\b|\w(?:Error|Exception):",
    r"^(?:make|[Ee]rror|[Ww]arning|fatal|hint)(?:\[\w+\])?:|^[\w./-]+\.\w+:\d+",
    r"^(?:feat|fix|chore|docs|refactor|test)(?:\(.*\))?!?: |^(?:User|Human|Assistant|Claude|Codex|用户|助手)[:：]",
    r"^\s*(?:def|class|fn|func|function|const|let|var|public|private|export)\b.{0,200}(?:[=({]|:$)",
    r"^(?:import|from \S+ import) [\w.{*]+(?:,|$| as | from )",
    r"^(?:npm|npx|pnpm|yarn|pip|git|rails|mkdir|cd|rm) [!-~ ]*$",
    r"[{};]\s*$|\)\s*\{|^\s*[\w.\[\]]+ [-+:]?= \S+$|^\s*[\w-]+: (?:true|false|null|\d+)$|\w=\S+ \w+=|^.* \| .* \| ",
    r"\w {2,}\w+ {2,}\w|\w\t+\w|^\w+ing\b.{0,80} \.?/\S+(?:\.\.\.|…)$|^  - [\w-]+$",
    r"^[A-Z][a-z]{2} +\d+ \d\d:\d\d|^(?:SELECT|INSERT|UPDATE|CREATE|RUN|COPY) [!-~ ]+$|^\s*at \S+ \(|^\s*return \S+$",
    r"^\s*(?:if|for|while|with) [\w .]{1,40}:$|^[a-z_-]+: [\w-]+$|^\s*[\w.]+(?: = [\w.]+)?\(.*\)$| == ",
    r"\bv\d+\.\d+\.\d|^\W*(?=[a-f]*\d)[0-9a-f]{7,40} |^\s*\d+ +\||^\s*(?:assert|case) \w+\b.{0,20}$",
    r"^Step \d+/|^(?:警告|错误)[:：]",
    flags=re.NOFLAG,
)
"""Matches a line of code, a log, a diff, a table, a heading or a block quote."""

PASTE_INTRODUCTION = _compile_alternatives(
    r"\b(?:here|below|following|logs?|output|errors?|trace|says?|said|wrote|from|pasted?|reads|got|docs?|readme"
    r"|issue|ticket|comment|review|e-?mail|article|message|translate|summari[sz]e|proofread)\b.{0,80}:\s*$",
    r"\b(?:got|saw|found|copied|pasted) this (?:in|from|on) [\w ]{1,30}$",
    r"^(?:From|Subject): ",
    r"(?:如下|下面|以下|日志|输出|报错|原文|文档|写道|说|评论|翻译|总结|润色).{0,40}[:：]\s*$",
)
"""Matches a line that introduces quoted or pasted text."""
INLINE_CITATION = _compile_alternatives(
    r"^\W*(?:from|per|according to|quoting)\b[\w ./-]{1,40}: ", r"(?:写道|文档里?[说写]|原文)[:：]"
)
"""Matches an introduction that is followed by the quoted text on the same line."""

IDENTIFIER_PREFIX = _compile_alternatives(r"(?:[\w~.][./\\]|[/\\$#@=]|\w-|--|::)$")
IDENTIFIER_SUFFIX = _compile_alternatives(r"[./\\-]\w|[/(=]|::")
"""These two match next to a word that is part of an identifier, a path or a call."""

MAGIC_WORD_DISCUSSION = _compile_alternatives(
    r"\b(?:magic|brake|trigger|safe|code)[ -]?words?\b|\bword (?:list|table)\b|\bglossary\b",
    r"魔法词|魔法咒语|刹车词|拉闸词|触发词|暗号|词表|术语表",
)
"""Searched in the whole message."""

WORD_DISCUSSION = _compile_alternatives(
    r"\b(?:words?|terms?|phrases?|keywords?|noun|verb|synonyms?|metaphor|etymology|spell(?:ed|t|ing)?)\b",
    r"\b(?:defin(?:e[sd]?|ition)|meanings?|translat\w+|pronounc\w+|reword\w*|literally|(?:good|better|another) name)\b",
    r"\bwhat\b.*\b(?:means?|supposed to)\b|\b(?:difference between|talk(?:ing)? about|discuss|action for|react to)\b",
    r"\b(?:timeline|false positives?|trigger(?:s|ed)? on|detect(?:s|ed|ion)?|(?:a|as|my|our) brakes?)\b",
    r"\b(?:to|from) the table\b|\b(?:how (?:often|many times)|every time I|tell (?:the |my )?agents?)\b",
    r"词|说法|叫法|术语|定义|含义|(?:什么|啥)意思|翻译|怎么(?:说|理解)|区别",
    r"\b(?:shorthand|signal|rules file|way of saying|opposite of|case.(?:in)?sensitive)\b|规则[里了]|用法|用英[语文]",
    r"的意思|事件",
    r"一回事|时间线|误报|识别|对应的|[从到]表里|聊聊|讨论",
)
"""Searched in the sentence that contains the word."""

WORD_REFERENCE_PREFIX = _compile_alternatives(
    r"\b(?:say|says|said|saying|typed?|typing|wrote|yell(?:ed)?|shout(?:ed)?|mention(?:s|ed)?|hear|heard)"
    r"(?: it's| it is| it was| that| this is)?[ ,:]*$",
    r"\b(?:by|called|named|call (?:it|this|that)|known as|counts? as|rename|explain|grep(?: for)?|search for) $",
    r"\b(?:I(?:'ve| have)?(?: been)? us(?:e|ed|ing)|(?:reply|answer|respond) with(?: just)?) $",
    r"\bwhat(?:'s|’s| is| exactly is) (?:a |an )?$",
    r"(?:我|他|她|你|们|人)[^，。！？,]{0,6}(?:说|讲|喊|发|回复|提到?)"
    r"(?:过|了|的)?(?:[几多少一二两三\d]+[次遍回])?[ ：:]*$",
    r"(?:所谓的?|叫做?|称为|什么是|啥是|何为|解释一?下?|搜索?一?下?) *$",
)
WORD_REFERENCE_SUFFIX = _compile_alternatives(
    r"(?:,[\w ]{1,30},)? (?:here |just |\w+ly )?(?:means?|meant|refers? to|stands for|signals|denotes|will mean)\b",
    r" (?:events?|corrections?|rules?|counts?)\b|.{0,10}(?:一般|通常)指",
    r" is (?:when|what (?:I|we|you)|(?:my|our) (?:word|name|way)|short for|a (?:kind|type|technique|way|name))\b| = ",
    r"[ ，,]*(?:就?是指|就是说|指的?是|意思是|的意思|意味着|表示|代表|是什么|是啥|是一种|[一二两三四]个字)",
)
"""These two match next to a word that is named, defined or reported instead of used."""

REPEATED_BRAKE = _compile_alternatives(
    r"\bI(?: already| just)? (?:said|told you)[ ,:]+(?:no|not|this|that|it|stop|don)", r"我跟你说"
)
"""Matches a repeated brake, which overrides `WORD_REFERENCE_PREFIX`."""

DEFINITION_SEPARATOR = _compile_alternatives(r" *(?:[:：=—–]| - )+ *(?=\S)")
DIRECT_ADDRESS = _compile_alternatives(
    r"\b(?:I|we|you|your|this|again|no|not|stop|don|please|use|do|redo|drop|remove|go|read|check)\b",
    r"\b(?:put|make|move|build|fix|keep|take|rip|write|finish|replace|delete) (?:it|that|them)\b",
    "[我你这又别不请去先]",
)
"""A leading word followed by `DEFINITION_SEPARATOR` is a definition, unless `DIRECT_ADDRESS` matches the rest."""

CONVERSATIONAL_WORD = _compile_alternatives(
    DIRECT_ADDRESS.pattern, r"\b(?:that|it|the|is|are|too|so|all|more|here|just|looks?|like)\b|@\w|[那是了的太把都]"
)
"""Matches words that are common in conversation and rare in logs and code."""
CODE_OR_CONDITIONAL = _compile_alternatives(
    r"[=\[\]{}]|\w\(|\(\W*\w*[:/]", r"^\W*(?:@\S+ )?(?:if|when(?:ever)?|suppose|如果|假如|以后|当)\b"
)
"""Matches code or a conditional sentence."""
PREDICATE_SUFFIX = _compile_alternatives(
    r" (?:is|was|will|would|can|should|does|did|has|works?)(?:n't)?\b(?! (?:not|what you|all you|again|everywhere))",
    r"(?:就?是|在|用|通常|一般|会|可以|的)",
)
PREPOSITION_PREFIX = _compile_alternatives(
    r"\b(?:for|on|of|about|as|than|after|added|uses|describes) $", r"(?:听到|看到|关于|对于)$"
)
DETERMINER_PREFIX = _compile_alternatives(
    r"\b(?:the|this|that|your|more|no|of|enough)(?: \w+)? $(?<!note that )", r"[这那你些]\S{0,4}$"
)
"""Without a determiner, a word that is the subject or follows a preposition refers to the word itself."""
QUESTION = _compile_alternatives(r"[?？吗]\s*$|^\W*(?:@\S+ )?(?:what|how|why|which|where|is|are|does|did|should)\b")
REPROACH = _compile_alternatives(
    r"\b(?:this|that|again|why\b.*\byou|(?:can|could|will) you|(?:are|did) you \w+ing)\b|[这又]"
)
"""Matches the phrases that make a question a brake."""

MENTION = re.compile(r"(?<![A-Za-z0-9_.+/@-])@([^\W_][^\W_]*+(?:-[^\W_]+|\.\d+)*+)(?![_(/@]|\.\w)")
AGENT_NAME = _compile_alternatives(
    r"(?:claude|codex|opencode|gemini|opus|sonnet|haiku|(?:chat)?gpt|agent|assistant|ai|bot|all)\b"
)
CODE_ANNOTATION_NAME = _compile_alternatives(
    r"(?:property|\w+method|dataclass|overr?ide|overload|(?:lru)?cache|contextmanager|wraps|final|deprecated|fixture"
    r"|test|component|injectable|input|output|autowired|bean|service|controller|entity|transactional|data"
    r"|params?|returns?|throws|type|see|todo|media|import|apply|keyframes|latest|next|ts-\w+|v?\d.*)$"
)
"""Matches decorators, annotations, at-rules and versions."""
THIRD_PERSON_SUFFIX = _compile_alternatives(
    r"\s*(?:is(?! this| that| it)|was|has|does|should|needs|and|on|in|decorator|annotation|def|class)\b",
    r"\s*(?:装饰器|注解|是)",
)
"""Matches after an @name that is the subject of the sentence, not its addressee."""

FILLER = _compile_alternatives(
    r"\b(?:no+|nope|not|stop|wait|whoa|hey|ugh|hm+|oh|ok(?:ay)?|please|pls|again|still|just|more|all|so|way|too|very"
    r"|totally|completely|pure|total|this|that|it|you|we|is|are|was|re|s|ve|t|don|do|going|getting|gone|went|got"
    r"|looks?|smells?|feels?|like|doing|building|writing|now|here|dude|man|come|on|enough|with|the|yet|alert|but|a|bit|isn)\b",
    r"不要|不是|停下|等等|还是|完全|明显|有点|已经|怎么|一下|[停别又再这那就是你在搭写搞做了啊呀吧啦嘛不哎唉喂嗯都太全的给我请]",
)
"""Matches the words that are ignored when testing whether a brake is the whole message."""

YES_NO_QUESTION = _compile_alternatives(r"^\W*(?:is|are|was|were|do|did|any)\b|是不是|有没有|吗")
"""Matches a yes/no question, which is a request to check and not a brake."""
