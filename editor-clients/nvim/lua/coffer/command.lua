-- :Coffer. Its subcommands are the server's commands, so new ones need no plugin update.
local client = require("coffer.client")

local M = {}

local function list_subcommands()
  local lsp_client = client.get_client()
  local names = { "sidebar" }
  for _, command in ipairs(lsp_client and lsp_client.server_capabilities.executeCommandProvider.commands or {}) do
    table.insert(names, (command:gsub("^coffer%.", "")))
  end
  table.sort(names)
  return names
end

--- Returns a command argument for a range in the current buffer. Rows are 1-based; columns are 0-based byte offsets.
function M.build_location_argument(row, column, end_row, end_column)
  local lsp_client = client.get_client()
  if not lsp_client or not vim.lsp.buf_is_attached(0, lsp_client.id) then
    return vim.empty_dict()
  end
  local function to_lsp_position(line, byte_offset)
    local text = vim.fn.getline(line)
    return {
      line = line - 1,
      character = vim.str_utfindex(text, lsp_client.offset_encoding, math.min(byte_offset, #text), false),
    }
  end
  local range =
    { start = to_lsp_position(row, column), ["end"] = to_lsp_position(end_row or row, end_column or column) }
  return { uri = vim.uri_from_bufnr(0), range = range }
end

function M.run_command(invocation)
  local name, text = invocation.args:match("^(%S*)%s*(.*)$")
  if name == "" or name == "sidebar" then
    return require("coffer.sidebar").toggle()
  end
  local row, column = unpack(vim.api.nvim_win_get_cursor(0))
  local argument = invocation.range > 0 and M.build_location_argument(invocation.line1, 0, invocation.line2, math.huge)
    or M.build_location_argument(row, column)
  argument = require("coffer.sidebar").get_row_argument("coffer." .. name) or argument
  argument.text = text ~= "" and text or nil
  client.execute_command({ title = name, command = "coffer." .. name, arguments = { argument } })
end

function M.complete_subcommand(prefix, line)
  if line:match("Coffer%s+%S+%s") then
    return {}
  end
  return vim.tbl_filter(function(name)
    return vim.startswith(name, prefix)
  end, list_subcommands())
end

return M
