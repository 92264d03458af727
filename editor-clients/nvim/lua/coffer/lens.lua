-- The memory count on a file's first line. Neovim's built-in code lenses are enabled for all servers together and are
-- invisible above the first line, so this lens is rendered as virtual text at the end of the line.
local M = {}

local namespace = vim.api.nvim_create_namespace("coffer.lens")

---@param client vim.lsp.Client
---@param buf integer
function M.render_lenses(client, buf)
  if not require("coffer.config").get_options().lens then
    return
  end
  local params = { textDocument = { uri = vim.uri_from_bufnr(buf) } }
  client:request("textDocument/codeLens", params, function(_, lenses)
    if not vim.api.nvim_buf_is_loaded(buf) then
      return
    end
    vim.api.nvim_buf_clear_namespace(buf, namespace, 0, -1)
    for _, lens in ipairs(lenses or {}) do
      vim.api.nvim_buf_set_extmark(buf, namespace, lens.range.start.line, 0, {
        virt_text = { { "  " .. lens.command.title, "Comment" } },
        strict = false,
      })
    end
  end, buf)
end

---@param client vim.lsp.Client
function M.refresh_lenses(client)
  for buf in pairs(client.attached_buffers) do
    M.render_lenses(client, buf)
  end
end

return M
