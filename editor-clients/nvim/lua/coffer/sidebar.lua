-- Renders the server's tree in a side window.
local client = require("coffer.client")

local M = {}

local WELCOME_LINES =
  { "Nothing is remembered yet.", "", "Run `coffer setup` to connect your agents,", "or :Coffer remember." }
local HIGHLIGHT_GROUPS =
  { error = "DiagnosticError", warning = "DiagnosticWarn", info = "DiagnosticInfo", success = "DiagnosticOk" }
local namespace = vim.api.nvim_create_namespace("coffer.sidebar")

local buf = -1
local rows = {} ---@type { node: table, depth: integer, parent: string? }[]
local expanded_by_id = {} ---@type table<string, boolean> Nodes that the user has expanded or collapsed.
local is_refreshing, is_stale = false, false

local function is_expanded(node)
  if expanded_by_id[node.id] ~= nil then
    return expanded_by_id[node.id]
  end
  return node.children == "open"
end

local function fetch_rows(result, parent, depth)
  local nodes, error_message = client.send_request("coffer/tree", parent and { parent = parent } or vim.empty_dict())
  for _, node in ipairs(nodes or {}) do
    table.insert(result, { node = node, depth = depth, parent = parent })
    if node.children and is_expanded(node) then
      fetch_rows(result, node.id, depth + 1)
    end
  end
  return result, error_message
end

local function render_rows(error_message)
  local lines, highlights = {}, {}
  for line_number, row in ipairs(rows) do
    local node = row.node
    local icon = node.children and (is_expanded(node) and "▾ " or "▸ ") or node.color and "● " or "  "
    local prefix = ("  "):rep(row.depth) .. icon
    local highlight_group = row.depth == 0 and "Title" or node.children and "Directory" or nil
    lines[line_number] = prefix .. node.label .. (node.description and "  " .. node.description or "")
    table.insert(highlights, { line_number, 0, #prefix, HIGHLIGHT_GROUPS[node.color] or "NonText" })
    table.insert(highlights, { line_number, #prefix, #prefix + #node.label, highlight_group })
    table.insert(highlights, { line_number, #prefix + #node.label, #lines[line_number], "Comment" })
  end
  vim.bo[buf].modifiable = true
  vim.api.nvim_buf_set_lines(
    buf,
    0,
    -1,
    false,
    error_message and vim.split(error_message, "\n") or #lines > 0 and lines or WELCOME_LINES
  )
  vim.bo[buf].modifiable = false
  vim.api.nvim_buf_clear_namespace(buf, namespace, 0, -1)
  for _, highlight in ipairs(highlights) do
    vim.api.nvim_buf_set_extmark(
      buf,
      namespace,
      highlight[1] - 1,
      highlight[2],
      { end_col = highlight[3], hl_group = highlight[4] }
    )
  end
end

--- Returns the line of `row` in the current rows, or of its parent if `row` no longer exists, or else 1.
local function find_line(row)
  local lines = {}
  for line, candidate in ipairs(rows) do
    lines[candidate.node.key] = line
  end
  return lines[row.node.key] or lines[row.parent] or 1
end

--- Replaces the rows, and keeps each cursor on its row: a key pressed next must not act on a row that moved there.
local function replace_rows(new_rows, error_message)
  local cursor_rows = {}
  for _, win in ipairs(vim.fn.win_findbuf(buf)) do
    cursor_rows[win] = rows[vim.api.nvim_win_get_cursor(win)[1]]
  end
  rows = new_rows
  render_rows(error_message)
  for win, row in pairs(cursor_rows) do
    vim.api.nvim_win_set_cursor(win, { find_line(row), vim.api.nvim_win_get_cursor(win)[2] })
  end
end

--- Returns the argument of the `command` action of the row under the cursor, if the cursor is in the sidebar.
function M.get_row_argument(command)
  local row = vim.api.nvim_get_current_buf() == buf and rows[vim.fn.line(".")]
  for _, action in ipairs(row and row.node.actions or {}) do
    if action.command == command then
      return vim.deepcopy(action.arguments[1])
    end
  end
end

function M.refresh()
  -- A change notification may arrive while the tree is being fetched.
  is_stale = true
  while is_stale and not is_refreshing and vim.api.nvim_buf_is_valid(buf) do
    is_refreshing, is_stale = true, false
    local new_rows, error_message = fetch_rows({}, nil, 0)
    is_refreshing = false
    if vim.api.nvim_buf_is_valid(buf) then
      replace_rows(new_rows, error_message)
    end
  end
end

local function toggle_node(node)
  if node.children then
    expanded_by_id[node.id] = not is_expanded(node)
    M.refresh()
  end
end

local function open_node(node)
  if node.command then
    client.execute_command(node.command)
  else
    toggle_node(node)
  end
end

local function copy_path(path)
  vim.fn.setreg('"', path)
  if vim.fn.has("clipboard") == 1 then
    vim.fn.setreg("+", path)
  end
  vim.notify("Copied " .. path)
end

local function show_action_menu(node)
  local entries = vim.list_slice(node.actions or {})
  if node.path then
    local directory = vim.fs.dirname(node.path)
    vim.list_extend(entries, {
      { title = "Reveal in the file manager", run = vim.ui.open, path = directory },
      { title = "Copy path", run = copy_path, path = node.path },
      { title = "Copy folder path", run = copy_path, path = directory },
    })
  end
  local function get_title(entry)
    return entry.title
  end
  vim.ui.select(entries, { prompt = node.label, format_item = get_title, kind = "coffer" }, function(entry)
    if entry and entry.run then
      entry.run(entry.path)
    elseif entry then
      client.execute_command(entry)
    end
  end)
end

local KEYMAPS = {
  { "<CR>", open_node, "Open" },
  { "<2-LeftMouse>", open_node, "Open" },
  { "<Tab>", toggle_node, "Fold or unfold" },
  { "za", toggle_node, "Fold or unfold" },
  { "a", show_action_menu, "Actions" },
}

function M.toggle()
  if vim.api.nvim_buf_is_valid(buf) then
    return vim.api.nvim_buf_delete(buf, { force = true })
  end
  buf, rows = vim.api.nvim_create_buf(false, true), {}
  vim.api.nvim_open_win(buf, true, { split = "left", win = -1, width = require("coffer.config").get_options().width })
  vim.cmd("setlocal bufhidden=wipe winfixbuf winfixwidth cursorline nowrap nonumber norelativenumber list nospell")
  vim.cmd([[setlocal signcolumn=no foldcolumn=0 listchars=extends:… fillchars+=eob:\  filetype=coffer]])
  vim.wo[0][0].statusline = " Coffer%=<CR> open  <Tab> fold  a actions "
  for _, keymap in ipairs(KEYMAPS) do
    vim.keymap.set("n", keymap[1], function()
      local row = rows[vim.fn.line(".")]
      if row then
        keymap[2](row.node)
      end
    end, { buffer = buf, desc = keymap[3], nowait = true })
  end
  vim.keymap.set("n", "q", M.toggle, { buffer = buf, desc = "Close", nowait = true })
  M.refresh()
end

return M
