-- Lanes and other virtual documents, as read-only buffers.
local client = require("coffer.client")

local M = {}

---@param buf integer
local function load_content(buf)
  local content, error_message =
    client.send_request("workspace/textDocumentContent", { uri = vim.api.nvim_buf_get_name(buf) })
  if not vim.api.nvim_buf_is_loaded(buf) then
    return
  end
  local lines = vim.split(content and content.text or tostring(error_message), "\n")
  if lines[#lines] == "" then
    table.remove(lines)
  end
  vim.bo[buf].modifiable, vim.bo[buf].readonly = true, false
  -- Without lockmarks, replacing the lines would move the buffer's marks and jumplist entries.
  vim.b[buf].coffer_lines = lines
  vim.cmd(("lockmarks call nvim_buf_set_lines(%d, 0, -1, v:false, getbufvar(%d, 'coffer_lines'))"):format(buf, buf))
  vim.b[buf].coffer_lines = nil
  vim.bo[buf].modifiable, vim.bo[buf].readonly, vim.bo[buf].modified = false, true, false
end

local function follow_link()
  local row, column = unpack(vim.api.nvim_win_get_cursor(0))
  client.execute_command({
    title = "Open",
    command = "coffer.open",
    arguments = { require("coffer.command").build_location_argument(row, column) },
  })
end

---@param buf integer
function M.load_view(buf)
  vim.bo[buf].buftype, vim.bo[buf].swapfile, vim.bo[buf].modeline = "nofile", false, false
  vim.bo[buf].undolevels = -1
  load_content(buf)
  vim.bo[buf].filetype = "markdown"
  vim.keymap.set("n", "<CR>", follow_link, { buffer = buf, desc = "Follow the link" })
  vim.api.nvim_create_autocmd("BufWinEnter", {
    buffer = buf,
    command = "setlocal conceallevel=2 concealcursor=nc linebreak breakindent nospell",
  })
  local lsp_client = client.get_client()
  if lsp_client then
    vim.lsp.buf_attach_client(buf, lsp_client.id)
  end
end

---@param uri string
function M.refresh_view(uri)
  for _, buf in ipairs(vim.api.nvim_list_bufs()) do
    if vim.api.nvim_buf_is_loaded(buf) and vim.api.nvim_buf_get_name(buf) == uri then
      load_content(buf)
    end
  end
end

return M
